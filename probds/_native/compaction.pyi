# Only other kernels use this one, through its .pxd file.
