/* SPDX-License-Identifier: MIT */
/* <linux/kfd_ioctl.h> asks for this header, which Debian ships only as libdrm's. */
#include <libdrm/drm.h>
