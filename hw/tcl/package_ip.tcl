# Packages rtl/ into ip/, and front_end/rtl/ into front_end/ip/, for the Vivado IP catalogue.
#
#   vivado -mode batch -notrace -source tcl/package_ip.tcl
#
# The overlay instantiates the packaged IP, which includes its SystemVerilog packages and memory
# images. With a module reference, Vivado would have to infer those dependencies.

cd [file dirname [file dirname [file normalize [info script]]]]
source tcl/settings.tcl

# Packages module `top` from <prefix>rtl/ into <prefix>ip/. `interfaces` lists its AXI interfaces.
proc package_core {prefix top title description interfaces} {
    global fewpix
    set file_list [open ${prefix}rtl/files.f]
    set sources {}
    foreach name [split [string trim [read $file_list]] \n] {
        lappend sources ${prefix}rtl/$name
    }
    close $file_list
    set images [lsort [glob -nocomplain ${prefix}rtl/*.mem]]

    file delete -force ${prefix}ip
    create_project -force -part $fewpix(part) package vivado/${prefix}package
    add_files -norecurse [concat $sources $images]
    set_property top $top [current_fileset]
    update_compile_order -fileset sources_1

    # Vivado infers the interfaces, the clock and the reset from the names of the ports.
    ipx::package_project -root_dir ${prefix}ip -vendor fewpix -library fewpix \
        -taxonomy /UserIP -import_files
    set core [ipx::current_core]
    set_property -dict [list \
        name $top \
        version 1.0 \
        display_name $title \
        description $description \
        core_revision [clock seconds] \
    ] $core
    foreach interface $interfaces {
        ipx::associate_bus_interfaces -busif $interface -clock aclk $core
    }
    # pynq binds a driver only to an address block whose usage is register, not memory.
    set memory_map [ipx::get_memory_maps s_axi -of_objects $core]
    set_property usage register [ipx::get_address_blocks reg0 -of_objects $memory_map]

    foreach image $images {
        if {![file exists ${prefix}ip/src/[file tail $image]]} {
            error "ERROR: the packaged IP lacks $image, so its weights would be uninitialised"
        }
    }
    ipx::create_xgui_files $core
    ipx::update_checksums $core
    ipx::check_integrity $core
    ipx::save_core $core
    close_project
}

if {$fewpix(front_end)} {
    package_core front_end/ fewpix_front_end "fewpix front end" \
        "Triggers an SLM, samples a Pmod AD1, and streams measurements to the decoder" \
        {s_axi s_axis m_axis m_axis_raw}
}
if {$fewpix(package_rtl)} {
    package_core "" fewpix_ip "fewpix decoder" $fewpix(description) {s_axi s_axis m_axis}
}
