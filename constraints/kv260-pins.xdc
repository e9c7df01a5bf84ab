# Front-end pin assignments for the KV260's Pmod, J2. The upper row connects to a Pmod AD1.
set_property -dict {PACKAGE_PIN H12 IOSTANDARD LVCMOS33} [get_ports adc_cs_n]
set_property -dict {PACKAGE_PIN E10 IOSTANDARD LVCMOS33} [get_ports adc_d0]
set_property -dict {PACKAGE_PIN D10 IOSTANDARD LVCMOS33} [get_ports adc_d1]
set_property -dict {PACKAGE_PIN C11 IOSTANDARD LVCMOS33} [get_ports adc_sclk]

# The lower row connects to the SLM.
set_property -dict {PACKAGE_PIN B10 IOSTANDARD LVCMOS33} [get_ports trigger_out]
set_property -dict {PACKAGE_PIN E12 IOSTANDARD LVCMOS33} [get_ports trigger_in]
set_property -dict {PACKAGE_PIN D11 IOSTANDARD LVCMOS33} [get_ports marker_in]
