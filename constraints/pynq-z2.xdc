# Device constraints for the PYNQ-Z2.
# The processing system IP constrains the overlay's only clock.

set_property CFGBVS VCCO [current_design]
set_property CONFIG_VOLTAGE 3.3 [current_design]
