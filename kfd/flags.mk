# What a source that includes kfd/abi.h needs. libdrm is loaded at run time, not linked.
kfd-cflags := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags libdrm_amdgpu)) \
	      -idirafter kfd/compat
