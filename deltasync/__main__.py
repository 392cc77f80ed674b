from deltasync.cli import main

main()
