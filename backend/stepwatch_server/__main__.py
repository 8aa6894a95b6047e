from stepwatch_server.cli import main

main(prog_name="stepwatch")
