add_library(fw_passes STATIC tmp_.c)
target_link_libraries(fw_passes PUBLIC fw_ir)
