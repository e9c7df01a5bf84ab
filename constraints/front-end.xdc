# Board-independent constraints on the front end's ports. The board's pin file assigns the pins.

# A disconnected ADC reads as all ones, which the front end reports. A floating trigger reads low.
set_property PULLTYPE PULLUP [get_ports {adc_d0 adc_d1}]
set_property PULLTYPE PULLDOWN [get_ports {trigger_in marker_in}]

# The SCLK period is at least 80 ns, and the ADC data is valid within 40 ns of a falling edge. It is
# sampled one fabric cycle before the next falling edge, which leaves 30 ns at 100 MHz for the round
# trip. These constraints limit the FPGA's output and input delays to 20 ns in total.
set_max_delay -datapath_only -from [all_clocks] -to [get_ports {adc_cs_n adc_sclk}] 12
set_max_delay -datapath_only -from [get_ports {adc_d0 adc_d1}] 8

# The triggers are asynchronous, with pulse widths of microseconds.
set_false_path -from [get_ports {trigger_in marker_in}]
set_false_path -to [get_ports trigger_out]
