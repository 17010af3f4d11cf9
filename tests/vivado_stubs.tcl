# Stands in for Vivado: tclsh vivado_stubs.tcl SETUP.tcl ... SCRIPT.tcl
#
# SETUP.tcl sets `vendor`, a dict from each kind of IP to its parameters, buses and pins as Vivado
# wrote them in a .hwh file, and `outcome`, which says how synthesis and timing end. The block
# design is written to block_design.txt beside it, and all settings to settings.txt.

namespace eval stub {
    variable setup [lindex $::argv 0] vendor {} outcome {}
    variable cells {} settings {} links {} driven {} sources {} finished {}
    source $setup
}

proc option {arguments name} {
    set at [lsearch -exact $arguments $name]
    if {$at < 0} {error "no $name in: $arguments"}
    lindex $arguments $at+1
}

proc slurp {path} {
    set file [open $path]
    try {return [read $file]} finally {close $file}
}

proc spill {path text} {
    file mkdir [file dirname $path]
    set file [open $path w]
    puts $file $text
    close $file
}

proc setting {cell name default} {
    if {[dict exists $::stub::settings $cell $name]} {return [dict get $::stub::settings $cell $name]}
    return $default
}

# Whether a cell's settings give it this bus or pin.
proc enabled {cell name} {
    set kind [dict get $::stub::cells $cell]
    if {$kind eq "axi_interconnect" && [regexp {^([SM])0(\d)_} $name -> side index]} {
        return [expr {$index < [setting $cell NUM_${side}I 1]}]
    }
    if {$kind eq "processing_system7" && [regexp {^S_AXI_HP\d} $name port]} {
        return [setting $cell PCW_USE_$port 0]
    }
    if {$kind eq "zynq_ultra_ps_e" && [regexp -nocase {^S_?AXI_?HP(\d)} $name -> index]} {
        return [setting $cell PSU__USE__S_AXI_GP[expr {$index + 2}] 0]
    }
    return 1
}

proc find {path group} {
    lassign [split $path /] cell name
    set names [dict get $::stub::vendor [dict get $::stub::cells $cell] $group]
    if {![dict exists $names $name] || ![enabled $cell $name]} {error "no $path among the $group"}
    list $path [dict get $names $name]
}

proc get_bd_cells {cell} {dict get $::stub::cells $cell; return $cell}
proc get_bd_pins {path} {find $path pins}
proc get_bd_intf_pins {path} {find $path buses}
proc make_bd_intf_pins_external {bus} {}

proc create_project {args} {
    lassign [lrange $args 1 2] ::stub::project ::stub::work
    if {[option $args -part] ne [dict get $::stub::outcome part]} {error "another part"}
    if {[string match "* *" $::stub::work]} {error "a space in the project's path"}
    file delete -force $::stub::work
    file mkdir $::stub::work
}

proc add_files {flag paths} {
    foreach path $paths {dict set ::stub::sources [file tail $path] [slurp $path]}
}

proc create_bd_design {name} {set ::stub::design $name}

proc create_bd_cell {args} {
    if {[option $args -type] eq "ip"} {
        if {![regexp {^xilinx\.com:ip:(\w+)$} [option $args -vlnv] -> kind]} {error "bad VLNV"}
        dict get $::stub::vendor $kind
    } else {
        set kind [option $args -reference]
        set text [dict get $::stub::sources $kind.v]
        dict set ::stub::vendor $kind pins {aclk I aresetn I}
        set pattern {interface:(\w+):1\.0 (\w+) ARVALID"[^\n]*\n *(input|output)}
        foreach {_ type bus direction} [regexp -all -inline $pattern $text] {
            set role [expr {$direction eq "output" ? "master" : "slave"}]
            dict set ::stub::vendor $kind buses $bus [list $type $role]
        }
    }
    dict set ::stub::cells [lindex $args end] $kind
}

proc set_property {name value target} {
    if {$name eq "-dict"} {
        set known [dict get $::stub::vendor [dict get $::stub::cells $target] parameters]
        dict for {key setting} $value {
            if {![regexp {^CONFIG\.(.*)} $key -> key] || $key ni $known} {error "no $key in $target"}
            dict set ::stub::settings $target $key $setting
        }
    } elseif {$name eq "top"} {
        dict get $::stub::sources $value.v
        set ::stub::top $value
    } elseif {$name eq "strategy"} {
        dict set ::stub::settings [get_runs $target] strategy $value
    } elseif {$name ne "synth_checkpoint_mode"} {
        error "no property $name"
    }
}

proc connect_bd_intf_net {one other} {
    foreach {path kind} [concat $one $other] {
        if {$path in [concat {*}$::stub::links]} {error "$path is connected twice"}
    }
    if {[lindex $one 1 0] ne [lindex $other 1 0] || [lindex $one 1 1] eq [lindex $other 1 1]} {
        error "$one does not fit $other"
    }
    lappend ::stub::links [list [lindex $one 0] [lindex $other 0]]
}

proc connect_bd_net {source sink} {
    if {[lindex $source 1] ne "O" || [lindex $sink 1] ne "I"} {error "$source cannot drive $sink"}
    if {[dict exists $::stub::driven [lindex $sink 0]]} {error "$sink has two drivers"}
    dict set ::stub::driven [lindex $sink 0] [lindex $source 0]
}

proc assign_bd_address {} {set ::stub::addressed 1}

proc validate_bd_design {} {
    set ::stub::addressed
    dict for {cell kind} $::stub::cells {
        dict for {pin direction} [dict get $::stub::vendor $kind pins] {
            set needed [regexp -nocase {aclk|resetn$|sync_clk|ext_reset_in} $pin]
            if {$needed && $direction eq "I" && [enabled $cell $pin]} {dict get $::stub::driven $cell/$pin}
        }
        dict for {bus type} [dict get $::stub::vendor $kind buses] {
            if {[string match axi* $type] && [enabled $cell $bus]} {
                if {"$cell/$bus" ni [concat {*}$::stub::links]} {error "$cell/$bus is not connected"}
            }
        }
    }
    set lines [lmap {cell kind} $::stub::cells {list cell $cell $kind}]
    lappend lines {*}[lmap link $::stub::links {list link {*}$link}]
    spill [file join [file dirname $::stub::setup] block_design.txt] [join $lines \n]
}

proc get_files {name} {
    if {$name ne "$::stub::design.bd"} {error "no file $name"}
    return $name
}

proc generate_target {what files} {
    set folder [file join $::stub::work $::stub::project.gen sources_1 bd $::stub::design hw_handoff]
    spill [file join $folder $::stub::design.hwh] "written by the stubs"
}

proc make_wrapper {args} {dict set ::stub::sources ${::stub::design}_wrapper.v ""}

proc get_runs {name} {
    if {$name ni {synth_1 impl_1}} {error "no run $name"}
    return $name
}

proc launch_runs {name args} {
    set folder [get_property DIRECTORY [get_runs $name]]
    set log ""
    dict for {_ text} $::stub::sources {
        foreach {_ file} [regexp -all -inline {\$readmemh\("([^"]+)"} $text] {
            if {![dict exists $::stub::sources $file] || [dict get $::stub::outcome unread_memory]} {
                append log "CRITICAL WARNING: \[Synth 8-4445\] could not open data file '$file'\n"
            }
        }
    }
    spill [file join $folder runme.log] $log
    dict for {target settings} $::stub::settings {
        dict for {key value} $settings {append lines "$target $key $value\n"}
    }
    spill [file join [file dirname $::stub::setup] settings.txt] $lines
    if {$name eq [dict get $::stub::outcome failing_run]} {return}
    lappend ::stub::finished $name
    if {$name eq "impl_1" && [option $args -to_step] eq "write_bitstream"} {
        spill [file join $folder $::stub::top.bit] "written by the stubs"
    }
}

proc get_clocks {name} {
    if {$name ne [expr {"processing_system7" in $::stub::cells ? "clk_fpga_0" : "clk_pl_0"}]} {
        error "no clock $name"
    }
}

proc get_property {name object} {
    switch -- $name {
        DIRECTORY {file join $::stub::work $::stub::project.runs $object}
        PROGRESS {expr {$object in $::stub::finished ? "100%" : "0%"}}
        default {dict get $::stub::outcome $name}
    }
}

proc report_utilization {args} {
    spill [option $args -file] [join {
        "| Slice LUTs*             | 5123 |     0 |     53200 |  9.63 |"
        "|   LUT as Logic          | 5000 |     0 |     53200 |  9.40 |"
        "| Slice Registers         | 7001 |     0 |    106400 |  6.58 |"
        "| Block RAM Tile    |  3.5 |     0 |       140 |  2.50 |"
        "| DSPs           |    4 |     0 |       220 |  1.82 |"
    } \n]
}

proc version {flag} {return 2022.1}

proc report_timing_summary {args} {spill [option $args -file] "written by the stubs"}

foreach name {update_compile_order save_bd_design current_fileset wait_on_run open_run} {
    proc $name {args} {}
}

source [lindex $argv end]
