# Device constraints for the KV260.
# The processing system IP constrains the overlay's only clock.

# High DSP utilisation can overheat the part, so enable over-temperature shutdown of the fabric.
set_property BITSTREAM.CONFIG.OVERTEMPSHUTDOWN ENABLE [current_design]
