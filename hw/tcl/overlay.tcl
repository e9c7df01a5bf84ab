# Builds the overlay in Vivado 2020.2 or later. It writes reports/, and then fewpix.bit and
# fewpix.hwh if timing is met. A timing violation is an error.
#
#   vivado -mode batch -notrace -source tcl/overlay.tcl

# Every path is relative to the design directory, so the directory is relocatable.
cd [file dirname [file dirname [file normalize [info script]]]]
source tcl/settings.tcl
file delete reports/utilization.rpt reports/timing.rpt reports/timing.json

set board_part [lindex [lsort -dictionary [get_board_parts -quiet $fewpix(board_part)]] end]
if {$board_part eq ""} {
    error "ERROR: Vivado has no board files for $fewpix(board_part); install them from its\
        board store (see docs/vivado.md)"
}

source tcl/package_ip.tcl
if {![file exists $fewpix(repository)/component.xml]} {
    error "ERROR: there is no IP in $fewpix(repository); export it with Vitis first"
}

create_project -force -part $fewpix(part) overlay vivado/overlay
set_property board_part $board_part [current_project]
set repositories [list $fewpix(repository)]
if {$fewpix(front_end)} {
    lappend repositories front_end/ip
}
set_property ip_repo_paths $repositories [current_project]
update_ip_catalog
# A $readmemh whose file cannot be opened (8-4445) or that is ignored as malformed (8-2898) is
# otherwise a warning, and leaves the decoder without weights. 8-2898 also reports ignored
# assertions, which are harmless, so that rule matches the message text too.
set_msg_config -id {Synth 8-4445} -new_severity ERROR
set_msg_config -id {Synth 8-2898} -string {readmem} -new_severity ERROR

source tcl/block_design.tcl

set block_design [get_files overlay.bd]
# Use global synthesis: in an out-of-context run, the IP would have no clock constraint.
set_property synth_checkpoint_mode None $block_design
generate_target all $block_design
make_wrapper -files $block_design -top -import
set_property top overlay_wrapper [current_fileset]
foreach file $fewpix(constraints) {
    add_files -fileset constrs_1 -norecurse $file
}
update_compile_order -fileset sources_1

set_property strategy Performance_ExplorePostRoutePhysOpt [get_runs impl_1]
launch_runs impl_1 -to_step write_bitstream
wait_on_run impl_1
if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
    error "ERROR: implementation did not complete; the logs are in vivado/overlay/overlay.runs"
}

open_run impl_1
file mkdir reports
report_utilization -hierarchical -hierarchical_depth 2 -file reports/utilization.rpt
report_timing_summary -max_paths 10 -file reports/timing.rpt

set setup_slack [get_property SLACK [get_timing_paths -setup]]
set hold_slack [get_property SLACK [get_timing_paths -hold]]
set pulse_slack [get_property STATS.TPWS [get_runs impl_1]]
if {$setup_slack eq "" || $hold_slack eq ""} {
    error "ERROR: no path is timed, so the clock is unconstrained; see reports/timing.rpt"
}
if {$setup_slack < 0 || $hold_slack < 0 || $pulse_slack < 0} {
    error "ERROR: timing is not met at $actual_mhz MHz (slack: setup $setup_slack ns, hold\
        $hold_slack ns, pulse width $pulse_slack ns); see reports/timing.rpt, or lower clock_mhz in\
        the board file"
}

file copy -force vivado/overlay/overlay.gen/sources_1/bd/overlay/hw_handoff/overlay.hwh fewpix.hwh
file copy -force vivado/overlay/overlay.runs/impl_1/overlay_wrapper.bit fewpix.bit
set summary [open reports/timing.json w]
puts $summary [format {{"clock_mhz": %s, "setup_slack_ns": %s, "hold_slack_ns": %s}} \
    $actual_mhz $setup_slack $hold_slack]
close $summary
close_project
