# The models come before the selftests: they define the setups that the tests run on.
subdir-y += lib numa adapters preload tools models examples selftests
subdir-$(CONFIG_KFD) += kfd
subdir-$(CONFIG_CUDA) += cuda
