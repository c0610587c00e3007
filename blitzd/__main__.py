from blitzd.daemon.main import main

main()
