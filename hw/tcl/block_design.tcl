# Creates the overlay's block design in the open project, from the array `fewpix` of settings.tcl.
#
#   processor --> control_bus --> the registers of dma and fewpix
#   memory <----> memory_bus <--> dma --measurements--> fewpix --pixels--> dma
#
# With a front end, the measurements pass through it, and it has external pins and a dedicated DMA:
#
#   dma --measurements--> front_end --measurements--> fewpix
#                 pins <--> front_end --exposures--> raw_dma
#
# One fabric clock drives every block. The driver looks up dma, fewpix, front_end and raw_dma by
# instance name.

# Instantiates the IP `vlnv` as `name`, with the parameter-value pairs in `args`.
proc add_cell {name vlnv args} {
    set cell [create_bd_cell -type ip -vlnv $vlnv $name]
    configure_cell $name {*}$args
    return $cell
}

# Sets the parameter-value pairs in `args` on the cell `name`.
proc configure_cell {name args} {
    set properties {}
    foreach {parameter value} $args {
        lappend properties CONFIG.$parameter $value
    }
    if {[llength $properties]} {
        set_property -dict $properties [get_bd_cells $name]
    }
}

# add_<family> instantiates the processing system, with a fabric clock of `mhz` and an HP port of
# `hp_width` bits, and returns its pin names by role.
proc add_xc7 {mhz hp_width} {
    set cell [add_cell zynq xilinx.com:ip:processing_system7]
    apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \
        -config {make_external "FIXED_IO, DDR" apply_board_preset 1} $cell
    configure_cell zynq \
        PCW_USE_M_AXI_GP0 1 \
        PCW_USE_S_AXI_HP0 1 \
        PCW_S_AXI_HP0_DATA_WIDTH $hp_width \
        PCW_EN_CLK0_PORT 1 \
        PCW_EN_RST0_PORT 1 \
        PCW_FPGA0_PERIPHERAL_FREQMHZ $mhz
    return {
        clock FCLK_CLK0 reset FCLK_RESET0_N
        control M_AXI_GP0 control_clock M_AXI_GP0_ACLK
        memory S_AXI_HP0 memory_clock S_AXI_HP0_ACLK
    }
}

proc add_xcup {mhz hp_width} {
    set cell [add_cell zynq xilinx.com:ip:zynq_ultra_ps_e]
    apply_bd_automation -rule xilinx.com:bd_rule:zynq_ultra_ps_e \
        -config {apply_board_preset 1} $cell
    # The master GP0 is the port HPM0_FPD, and the slave GP2 is HP0_FPD.
    configure_cell zynq \
        PSU__USE__M_AXI_GP0 1 \
        PSU__USE__M_AXI_GP1 0 \
        PSU__USE__M_AXI_GP2 0 \
        PSU__USE__S_AXI_GP2 1 \
        PSU__SAXIGP2__DATA_WIDTH $hp_width \
        PSU__FPGA_PL0_ENABLE 1 \
        PSU__USE__FABRIC__RST 1 \
        PSU__CRL_APB__PL0_REF_CTRL__FREQMHZ $mhz
    return {
        clock pl_clk0 reset pl_resetn0
        control M_AXI_HPM0_FPD control_clock maxihpm0_fpd_aclk
        memory S_AXI_HP0_FPD memory_clock saxihp0_fpd_aclk
    }
}

# Instantiates an AXI DMA whose receive (S2MM) stream is `received_bits` wide. pynq binds its DMA
# driver only to version 7.1. Vivado derives the S2MM widths unless their VALUE_SRC is USER.
# A burst of 32 beats is within the AXI limit of 4 KiB at every width.
proc add_dma {name hp_width received_bits args} {
    add_cell $name xilinx.com:ip:axi_dma:7.1 \
        c_m_axi_s2mm_data_width.VALUE_SRC USER \
        c_s_axis_s2mm_tdata_width.VALUE_SRC USER
    configure_cell $name \
        c_addr_width 32 \
        c_include_sg 0 \
        c_sg_include_stscntrl_strm 0 \
        c_sg_length_width 26 \
        c_m_axi_s2mm_data_width [expr {max($hp_width, $received_bits)}] \
        c_s_axis_s2mm_tdata_width $received_bits \
        c_s2mm_burst_size 32 \
        {*}$args
}

create_bd_design overlay
array set zynq [add_$fewpix(family) $fewpix(clock_mhz) $fewpix(hp_width)]
add_cell fewpix $fewpix(vlnv)
add_cell resets xilinx.com:ip:proc_sys_reset
add_cell control_bus xilinx.com:ip:smartconnect NUM_SI 1 NUM_MI [expr {$fewpix(front_end) ? 4 : 2}]
add_cell memory_bus xilinx.com:ip:smartconnect NUM_SI [expr {$fewpix(front_end) ? 3 : 2}] NUM_MI 1
add_dma dma $fewpix(hp_width) $fewpix(pixel_bits) \
    c_m_axi_mm2s_data_width $fewpix(hp_width) \
    c_m_axis_mm2s_tdata_width $fewpix(measurement_bits) \
    c_mm2s_burst_size 32

set buses [list \
    zynq/$zynq(control) control_bus/S00_AXI \
    control_bus/M00_AXI dma/S_AXI_LITE \
    control_bus/M01_AXI fewpix/$fewpix(registers) \
    dma/M_AXI_MM2S memory_bus/S00_AXI \
    dma/M_AXI_S2MM memory_bus/S01_AXI \
    memory_bus/M00_AXI zynq/$zynq(memory) \
    dma/M_AXIS_MM2S fewpix/s_axis \
    fewpix/m_axis dma/S_AXIS_S2MM]
set clock_pins [list \
    zynq/$zynq(control_clock) zynq/$zynq(memory_clock) resets/slowest_sync_clk \
    control_bus/aclk memory_bus/aclk fewpix/$fewpix(clock) \
    dma/s_axi_lite_aclk dma/m_axi_mm2s_aclk dma/m_axi_s2mm_aclk]
set peripheral_resets dma/axi_resetn
set addresses [list \
    dma/S_AXI_LITE $fewpix(dma_address) fewpix/$fewpix(registers) $fewpix(ip_address)]

if {$fewpix(front_end)} {
    add_cell front_end fewpix:fewpix:fewpix_front_end:1.0
    add_dma raw_dma $fewpix(hp_width) $fewpix(raw_bits) c_include_mm2s 0
    set buses [dict merge $buses {
        control_bus/M02_AXI raw_dma/S_AXI_LITE
        control_bus/M03_AXI front_end/s_axi
        raw_dma/M_AXI_S2MM memory_bus/S02_AXI
        dma/M_AXIS_MM2S front_end/s_axis
        front_end/m_axis fewpix/s_axis
        front_end/m_axis_raw raw_dma/S_AXIS_S2MM
    }]
    lappend clock_pins front_end/aclk raw_dma/s_axi_lite_aclk raw_dma/m_axi_s2mm_aclk
    lappend peripheral_resets front_end/aresetn raw_dma/axi_resetn
    lappend addresses \
        raw_dma/S_AXI_LITE $fewpix(raw_dma_address) front_end/s_axi $fewpix(front_end_address)
    foreach {direction pin} {
        O adc_cs_n O adc_sclk I adc_d0 I adc_d1 O trigger_out I trigger_in I marker_in
    } {
        connect_bd_net [create_bd_port -dir $direction $pin] [get_bd_pins front_end/$pin]
    }
}

# The Vitis IP has ap_ctrl_hs control, and restarts after each frame while its start pin is high.
if {$fewpix(start) ne ""} {
    add_cell start xilinx.com:ip:xlconstant CONST_WIDTH 1 CONST_VAL 1
    connect_bd_net [get_bd_pins start/dout] [get_bd_pins fewpix/$fewpix(start)]
}

foreach {master slave} $buses {
    connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $slave]
}

foreach {driver loads} [list \
    zynq/$zynq(clock) $clock_pins \
    zynq/$zynq(reset) resets/ext_reset_in \
    resets/interconnect_aresetn {control_bus/aresetn memory_bus/aresetn} \
    resets/peripheral_aresetn $peripheral_resets \
    $fewpix(reset_source) fewpix/$fewpix(reset) \
] {
    foreach load $loads {
        connect_bd_net [get_bd_pins $driver] [get_bd_pins $load]
    }
}

foreach {port address} $addresses {
    assign_bd_address -offset $address -range $fewpix(address_range) \
        -target_address_space [get_bd_addr_spaces zynq/Data] \
        [get_bd_addr_segs -of_objects [get_bd_intf_pins $port]]
}
# The remaining segments map DDR into the DMA address spaces, and have only one valid assignment.
assign_bd_address

validate_bd_design
save_bd_design

# The driver sets the clock to clock_mhz, so timing must be analysed at exactly that frequency.
set actual_mhz [expr {[get_property CONFIG.FREQ_HZ [get_bd_pins zynq/$zynq(clock)]] / 1e6}]
if {abs($actual_mhz / $fewpix(clock_mhz) - 1) > 0.001} {
    error "ERROR: the processing system generates $actual_mhz MHz, not the requested\
        $fewpix(clock_mhz) MHz; set clock_mhz in the board file to the generated frequency"
}
