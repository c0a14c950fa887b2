subdir-y += lib numa adapters tools examples selftests
subdir-$(CONFIG_KFD) += kfd
subdir-$(CONFIG_CUDA) += cuda
