from rocmfleet.cli import main

main(prog_name="rocmfleet")
