# A mock of Vitis HLS that logs its commands and creates the files of a real export.
# The last argument is the script to run. The variable FAULT selects a failure to inject.
set fault $env(FAULT)
set log [open commands.log w]
fconfigure $log -buffering line
proc log_command {args} {puts $::log [join $args "\t"]}
log_command {*}$argv

foreach command {
    open_project set_top open_solution set_part create_clock set_clock_uncertainty config_compile
    set_directive_reset
} {interp alias {} $command {} log_command $command}

proc add_files {name args} {
    log_command add_files $name {*}$args
    if {![file exists $name]} {error "cannot find $name"}
}

proc csynth_design {} {
    log_command csynth_design
    if {$::fault eq "synthesis"} {error "synthesis did not succeed"}
    if {$::fault eq "early_exit"} {exit 0}
}

proc export_design {args} {
    log_command export_design {*}$args
    set ip fewpix_prj/solution/impl/ip
    file mkdir $ip/drivers/fewpix_hls_v1_0/src
    close [open $ip/component.xml w]
    set top [read [open fewpix_hls.cpp]]
    set header [open $ip/drivers/fewpix_hls_v1_0/src/xfewpix_hls_hw.h w]
    foreach {_ port offset} [regexp -all -inline {s_axilite port=(\w+) bundle=control offset=(\w+)} $top] {
        if {$::fault eq "register_offset" && $port eq "reg_status"} {incr offset 8}
        puts $header [format "#define XFEWPIX_HLS_CONTROL_ADDR_%s_DATA   0x%02x" [string toupper $port] $offset]
    }
    close $header
}

source [lindex $argv end]
