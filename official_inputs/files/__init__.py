"""Which files are there, and where does each record begin?"""
