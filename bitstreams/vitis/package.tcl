# Packages the sorter, inside its generated wrapper, as a free-running Vitis kernel.
set kernel facesieve_sort
set ip [file normalize $kernel/ip]
file delete -force $ip $kernel/project $kernel/kernel.xml

create_project packager $kernel/project -part $::env(PART)
add_files -norecurse [concat [lsort [glob $::env(HLS)/rtl/*.sv]] [list $kernel.v]]
set_property top $kernel [current_fileset]
update_compile_order -fileset sources_1

ipx::package_project -root_dir $ip -vendor user.org -library RTLKernel -taxonomy /KernelIP \
    -import_files -set_current true
set core [ipx::current_core]

# The packager infers each stream from its ports' names. Vitis also needs to know the stream's clock.
foreach stream $::env(SORTER_STREAMS) {
    ipx::associate_bus_interfaces -busif $stream -clock ap_clk $core
}
ipx::associate_bus_interfaces -clock ap_clk -reset ap_rst_n $core

set_property sdx_kernel true $core
set_property sdx_kernel_type rtl $core
set_property vitis_drc {ctrl_protocol ap_ctrl_none} $core
# The linker sets the frequency.
set_property ipi_drc {ignore_freq_hz true} $core

ipx::create_xgui_files $core
ipx::update_checksums $core
ipx::save_core $core

package_xo -force -xo_path $kernel.xo -kernel_name $kernel -ctrl_protocol ap_ctrl_none \
    -ip_directory $ip -output_kernel_xml $kernel/kernel.xml
close_project
