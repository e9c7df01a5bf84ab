# A mock of the vivado executable: tclsh mock_vivado.tcl OUTCOME ... -source SCRIPT
#
# It defines the commands that the build scripts use, rejects unknown options, and appends each call
# to calls.jsonl. OUTCOME is a dictionary that overrides the `outcome` array below. A Vivado object
# is represented as <type>:<name>, for example pin:dma/axi_resetn.

array set outcome {
    setup 0.412 hold 0.021 pulse 0.000 progress 100% clock_error -0.00001 keep_images 1 quit 0
    warning {}
    boards {
        tul.com.tw:pynq-z2:part0:1.0 xilinx.com:zcu104:part0:1.1 xilinx.com:kv260_som:part0:1.4
        xilinx.com:kv260_som:part0:1.3 xilinx.com:zcu102:part0:3.4
    }
}
array set outcome [lindex $argv 0]
if {$outcome(quit)} exit

namespace eval ipx {}
namespace eval mock {
    variable log [open calls.jsonl w]
    variable project ""
}

proc mock::encode_json {text} {
    binary scan [encoding convertto unicode $text] tu* code_units
    return "\"[join [lmap unit $code_units {format {\u%04x} $unit}] {}]\""
}

proc mock::log_call {name positionals options} {
    variable log
    set positionals [join [lmap word $positionals {encode_json $word}] ,]
    set options [join [lmap {key value} $options {
        string cat [encode_json $key] : [encode_json $value]
    }] ,]
    puts $log "\[[encode_json $name], \[$positionals\], {$options}\]"
    flush $log
}

# Defines the mock command `name`. An element of `valid_options` that ends in = takes a value.
# `body` can read the variables `positionals` and `options`.
proc mock::define_command {name valid_options {body {}}} {
    proc ::$name args [format {
        lassign [mock::parse_arguments %s %s $args] positionals options
        namespace upvar ::mock project project state state
        global outcome
        %s
    } [list $name] [list $valid_options] $body]
}

proc mock::parse_arguments {name valid_options arguments} {
    set positionals {}
    set options {}
    while {[llength $arguments]} {
        set arguments [lassign $arguments word]
        if {"$word=" in $valid_options} {
            set arguments [lassign $arguments value]
            dict set options $word $value
        } elseif {$word in $valid_options} {
            dict set options $word {}
        } elseif {[string match -* $word]} {
            error "ERROR: $name has no option $word"
        } else {
            lappend positionals $word
        }
    }
    # set_property logs one call for each property.
    if {$name ne "set_property"} {
        log_call $name $positionals $options
    }
    return [list $positionals $options]
}

proc mock::write_file {path text} {
    file mkdir [file dirname $path]
    set file [open $path w]
    puts $file $text
    close $file
}

namespace eval mock {
    foreach {name valid_options} {
        update_ip_catalog {}
        update_compile_order {-fileset=}
        apply_bd_automation {-rule= -config=}
        connect_bd_net {}
        connect_bd_intf_net {}
        assign_bd_address {-offset= -range= -target_address_space=}
        validate_bd_design {}
        save_bd_design {}
        wait_on_run {}
        open_run {}
        set_max_delay {-datapath_only -from= -to=}
        set_false_path {-from= -to=}
        all_clocks {}
        ipx::associate_bus_interfaces {-busif= -clock=}
        ipx::create_xgui_files {}
        ipx::update_checksums {}
        ipx::check_integrity {}
    } {
        define_command $name $valid_options
    }

    foreach {name type} {
        current_project project
        current_fileset fileset
        current_design design
        get_files file
        get_runs run
        get_bd_cells cell
        get_bd_pins pin
        get_bd_intf_pins interface
        get_bd_addr_spaces space
        ipx::current_core core
    } {
        define_command $name {} "return $type:\$positionals"
    }
    foreach {name type} {
        get_bd_addr_segs segment
        ipx::get_memory_maps map
        ipx::get_address_blocks block
    } {
        define_command $name -of_objects= \
            "return $type:\$positionals@\[dict get \$options -of_objects]"
    }

    define_command get_board_parts -quiet {
        lsearch -all -inline $outcome(boards) [lindex $positionals 0]
    }
    define_command get_timing_paths {-setup -hold} {string range [dict keys $options] 1 end}
    define_command create_bd_cell {-type= -vlnv=} {return cell:$positionals}

    define_command create_bd_port -dir= {
        lappend state(ports) $positionals
        return port:$positionals
    }
    define_command get_ports {} {
        foreach name [lindex $positionals 0] {
            if {$name ni $state(ports)} {error "ERROR: the design has no port $name"}
        }
        return port:[lindex $positionals 0]
    }

    define_command create_project {-force -part=} {
        lassign $positionals name directory
        set project $directory/$name
        array unset state
        array set state {sources_1 {} constrs_1 {} ports {} error_rules {}}
    }
    define_command close_project {} {set project ""}
    define_command set_msg_config {-id= -string= -new_severity=} {
        if {[dict get $options -new_severity] eq "ERROR"} {
            set text [dict get [dict merge {-string {}} $options] -string]
            lappend state(error_rules) [dict get $options -id] $text
        }
    }
    define_command create_bd_design {} {set state(design) $positionals}

    define_command add_files {-norecurse -fileset=} {
        set fileset [dict get [dict merge {-fileset sources_1} $options] -fileset]
        foreach path [lindex $positionals 0] {
            if {![file isfile $path]} {error "ERROR: add_files cannot find $path"}
            lappend state($fileset) $path
        }
    }

    define_command set_property -dict= {
        set properties [lrange $positionals 0 end-1]
        if {[dict size $options]} {set properties [dict get $options -dict]}
        foreach {name value} $properties {
            mock::log_call set_property [list [lindex $positionals end] $name $value] {}
            set state($name) $value
        }
    }

    define_command get_property {} {
        lassign $positionals name object
        switch -- $name {
            SLACK {return $outcome($object)}
            STATS.TPWS {return $outcome(pulse)}
            PROGRESS {return $outcome(progress)}
            CONFIG.FREQ_HZ {
                set requested_mhz $state([array names state *FREQMHZ])
                return [expr {round($requested_mhz * 1e6 * (1 + $outcome(clock_error)))}]
            }
        }
        error "ERROR: $object has no property $name"
    }

    define_command ipx::package_project {-root_dir= -vendor= -library= -taxonomy= -import_files} {
        set state(root) [dict get $options -root_dir]
        file mkdir $state(root)/src
        foreach path $state(sources_1) {
            if {$outcome(keep_images) || [file extension $path] ne ".mem"} {
                file copy $path $state(root)/src
            }
        }
    }
    define_command ipx::save_core {} {mock::write_file $state(root)/component.xml {}}

    define_command generate_target {} {
        set name $state(design)
        mock::write_file $project.gen/sources_1/bd/$name/hw_handoff/$name.hwh handoff
    }
    define_command make_wrapper {-files= -top -import} {set state(wrapper) $state(design)_wrapper}

    define_command launch_runs -to_step= {
        if {$state(top) ne $state(wrapper)} {error "ERROR: there is no module $state(top)"}
        foreach path $state(constrs_1) {source $path}
        # `warning` is a synthesis message. It fails the run if a rule promotes it to an error.
        foreach {id text} $state(error_rules) {
            if {[string match "*$id*$text*" $outcome(warning)]} {set outcome(progress) 0%}
        }
        if {$outcome(progress) eq "100%" && [dict get $options -to_step] eq "write_bitstream"} {
            mock::write_file $project.runs/$positionals/$state(top).bit bitstream
        }
    }

    define_command report_timing_summary {-max_paths= -file=} {
        mock::write_file [dict get $options -file] "Design Timing Summary"
    }
    # The table has Vivado's layout and arbitrary counts.
    define_command report_utilization {-hierarchical -hierarchical_depth= -file=} {
        mock::write_file [dict get $options -file] [string map [list TOP $state(top)] {
| Tool Version : mock
| Design       : TOP

+--------------+---------+------------+------------+---------+------+------+--------+--------+------------+
|   Instance   |  Module | Total LUTs | Logic LUTs | LUTRAMs | SRLs |  FFs | RAMB36 | RAMB18 | DSP Blocks |
+--------------+---------+------------+------------+---------+------+------+--------+--------+------------+
| TOP          |   (top) |       9000 |       8000 |     900 |  100 | 7000 |     52 |      5 |        200 |
|   overlay_i  | overlay |       9000 |       8000 |     900 |  100 | 7000 |     52 |      5 |        200 |
|     dma      |   dma_0 |       1500 |       1400 |      10 |   90 | 2000 |      2 |      2 |          0 |
|     fewpix   |    ip_0 |       7500 |       6600 |     890 |   10 | 5000 |     50 |      3 |        200 |
+--------------+---------+------------+------------+---------+------+------+--------+--------+------------+
* Note: The sum of lower-level cells may be larger than their parent cells total
        }]
    }
}

source [lindex $argv [lsearch $argv -source]+1]
