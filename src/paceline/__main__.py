from paceline.commands import main

main()
