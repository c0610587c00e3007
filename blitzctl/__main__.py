from blitzctl.main import blitz

blitz()
