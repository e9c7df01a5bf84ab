# Front-end pin assignments for the PYNQ-Z2's Pmod B. The upper row connects to a Pmod AD1.
set_property -dict {PACKAGE_PIN W14 IOSTANDARD LVCMOS33} [get_ports adc_cs_n]
set_property -dict {PACKAGE_PIN Y14 IOSTANDARD LVCMOS33} [get_ports adc_d0]
set_property -dict {PACKAGE_PIN T11 IOSTANDARD LVCMOS33} [get_ports adc_d1]
set_property -dict {PACKAGE_PIN T10 IOSTANDARD LVCMOS33} [get_ports adc_sclk]

# The lower row connects to the SLM.
set_property -dict {PACKAGE_PIN V16 IOSTANDARD LVCMOS33} [get_ports trigger_out]
set_property -dict {PACKAGE_PIN W16 IOSTANDARD LVCMOS33} [get_ports trigger_in]
set_property -dict {PACKAGE_PIN V12 IOSTANDARD LVCMOS33} [get_ports marker_in]
