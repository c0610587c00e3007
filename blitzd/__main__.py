from blitzd.main import main

main()
