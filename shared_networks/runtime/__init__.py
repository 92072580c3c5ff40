"""The device, the process group, threads and the allocator."""
