def require_room(setup, settings, n):
    pass
