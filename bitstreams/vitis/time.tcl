# Synthesises and places the sorter on its own, and reports its slack and its size for check.py.
read_verilog -sv [lsort [glob $::env(HLS)/rtl/*.sv]]
read_verilog ../facesieve_sort.v
synth_design -top facesieve_sort -part $::env(PART) -mode out_of_context
create_clock -period [expr {1000.0 / $::env(CLOCK_MHZ)}] [get_ports ap_clk]
opt_design
place_design

report_utilization -file utilisation.rpt
report_timing -max_paths 10 -file timing.rpt
set slack [get_property SLACK [get_timing_paths -setup -max_paths 1]]
set file [open slack.txt w]
puts $file $slack
close $file
