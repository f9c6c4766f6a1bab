from seldkit.cli.app import main

main()
