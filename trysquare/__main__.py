from trysquare.cli import main

main(prog_name="trysquare")
