from rdzv_server.main import main

main(prog_name="rdzv-server")
