from rdzv_cli.main import main

main(prog_name="rdzv")
