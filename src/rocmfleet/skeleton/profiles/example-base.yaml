# What the other examples share. `rocmfleet fixes` lists the fixes.
fixes: [miopen-fast-find]
prepend:
  PATH: [/opt/rocm/bin]
