# Synthesises one HLS kernel and exports it for v++. The Makefile beside this file sets the environment.
set kernel $::env(KERNEL)
set flags "-std=c++14 -I$::env(HLS) -I[file normalize ..] $::env(FLAGS)"

open_project -reset $kernel
set_top $kernel
add_files $::env(HLS)/$::env(SOURCE) -cflags $flags
add_files -tb $::env(HLS)/testbench.cpp -cflags "$flags -Wno-unknown-pragmas"

# The vitis target gives the defaults that XRT expects: ap_ctrl_chain, one control port, 64-bit addresses.
open_solution -reset -flow_target vitis solution
set_part $::env(PART)
create_clock -period $::env(CLOCK_MHZ)MHz -name default

csynth_design
export_design -rtl verilog -format xo -output [file normalize $kernel.xo]
exit
