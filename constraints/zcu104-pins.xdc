# Front-end pin assignments for the ZCU104's Pmod 0. The upper row connects to a Pmod AD1.
set_property -dict {PACKAGE_PIN G8 IOSTANDARD LVCMOS33} [get_ports adc_cs_n]
set_property -dict {PACKAGE_PIN H8 IOSTANDARD LVCMOS33} [get_ports adc_d0]
set_property -dict {PACKAGE_PIN G7 IOSTANDARD LVCMOS33} [get_ports adc_d1]
set_property -dict {PACKAGE_PIN H7 IOSTANDARD LVCMOS33} [get_ports adc_sclk]

# The lower row connects to the SLM.
set_property -dict {PACKAGE_PIN G6 IOSTANDARD LVCMOS33} [get_ports trigger_out]
set_property -dict {PACKAGE_PIN H6 IOSTANDARD LVCMOS33} [get_ports trigger_in]
set_property -dict {PACKAGE_PIN J6 IOSTANDARD LVCMOS33} [get_ports marker_in]
