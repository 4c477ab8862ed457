description: What every workstation of the practice lab has.
fixes: [miopen-fast-find]
users: [student1]
