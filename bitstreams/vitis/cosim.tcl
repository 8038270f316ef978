# Runs hls/testbench.cpp on a synthesised kernel: first on its C++ with AMD's headers, then on its Verilog.
set vectors [file normalize ../vectors]

open_project project
open_solution -flow_target vitis solution

csim_design -argv $vectors
cosim_design -rtl verilog -argv $vectors
exit
