"""Made-up login scripts: the things that people write around a GPU variable, in seeded random orders."""

VALUES = ("0", "1", "FAST", "'a b'", '"/srv/x y"', "/srv/cache", "", "gfx1030,gfx1100", '"it\'s"', "größe")
# {a} and {b} are GPU variables, {other} is not, and {v} and {w} are values.
PLAIN = ("export {a}={v}", "  export {a}={v} # a note", "export {a}={v};", "# export {a}={v}", "")
TANGLED = (
    "{a}={v}",
    "{a}={v}\nexport {a}",
    "export {a}={v} {b}={w}",
    "export {a}={v}; export {other}=x",
    "export {a}=~/cache",
    "export {a}=/scratch/$USER",
    'export {a}="$(id -un)"',
    "export {a}=`id -u`",
    "export {a}=${{{a}:-default}}",
    "export {a}=${b}/lib",
    "export {other}=${a}/bin",
    'export {other}="${{{a}:-unset}}"',
    "unset {a}",
    "export {a}={v}\r",
    "export {a}=one\\\ntwo",
    "export {a}='one\ntwo'",
    'export {a}="a#b"',
    '[ -z "${a}" ] || export {other}=seen',
    '[ "$USER" = student1 ] &&\n  export {a}={v}',
    '[ "$USER" = student1 ] ||\n\n  # not for them\n  export {a}={v}',
    '[ "$USER" = admin ] && \\\nexport {a}={v}',
    'if [ "$USER" = student1 ]; then\nexport {a}={v}\nelse\nexport {a}={w}\nfi',
    'if [ "$USER" = admin ]\nthen\n  if true; then echo fi >/dev/null; fi\nexport {a}={v}\nfi',
    "case $USER in\nstudent*)\nexport {a}={v}\n;;\n(admin) :\n;;\nesac",
    "for n in; do\nexport {a}={v}\ndone",
    "while false\ndo\nexport {a}={v}\ndone",
    "never_called() {{\nexport {a}={v}\n}}",
    "never_called ()\n{{\nexport {a}={v}\n}}",
    "(\nexport {a}={v}\n)",
    "true | {{\nexport {a}={v}\n}}",
    "true |\nexport {a}={v}",
    ": <<'END'\nexport {a}={v}\nEND",
    ": <<-END\n\texport {a}={v}\n\tEND",
    ": '\nexport {a}=1\n'",
    ': "$(echo ")"\nexport {a}=1\n)"',
    '[ "$USER" = student1 ] || return',
    "# it's a comment with an apostrophe \\",
    "eval 'export {other}=${a}'",
    ". {reader}",
)


def script(chance, prefix, reader):
    """A script about a few variables that start with `prefix`. It may source the file `reader`."""
    names = [f"{prefix}{letter}" for letter in "ABCD"]
    lines = []
    for _ in range(chance.randint(1, 5)):
        a, b = chance.sample(names, 2)
        template = chance.choice(PLAIN if chance.random() < 0.6 else TANGLED)
        values = {"v": chance.choice(VALUES), "w": chance.choice(VALUES)}
        lines.append(
            template.format(a=a, b=b, other=f"OWN_{len(prefix)}{prefix[-2:]}", reader=reader, **values)
        )
    return "\n".join(lines) + "\n"


def reader_script(prefix):
    """What `script` may source."""
    return f'export READ_{prefix[-2:]}="${prefix}A"\n[ "$USER" != admin ] || export {prefix}B=theirs\n'
