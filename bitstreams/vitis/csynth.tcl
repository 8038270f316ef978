# Synthesises one HLS kernel and exports it for v++. The Makefile beside this file sets the environment,
# and runs it in the kernel's own folder.
set kernel $::env(KERNEL)
set flags "-std=c++14 -I$::env(HLS) -I[file normalize ..] $::env(FLAGS)"

open_project -reset project
set_top $kernel
add_files $::env(HLS)/$::env(SOURCE) -cflags $flags
add_files -tb $::env(HLS)/testbench.cpp -cflags "$flags -Wno-unknown-pragmas"

# The vitis target gives the defaults that XRT expects: ap_ctrl_chain, one control port, 64-bit addresses.
open_solution -reset -flow_target vitis solution
set_part $::env(PART)
create_clock -period $::env(CLOCK_MHZ)MHz -name default
# With this, XRT's driver can reset a kernel that a killed process left waiting. Without it, the card needs a reset.
config_interface -s_axilite_sw_reset

csynth_design
export_design -rtl verilog -format xo -output [file normalize ../$kernel.xo]
exit
