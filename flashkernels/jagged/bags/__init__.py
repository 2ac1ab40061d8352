"""Every key's embedding bags in one launch. `collection.py` is the way in.

A *bag* is one row of a key: some ids, whose rows of a table are added up or averaged. A *slot* is
one key looked up in one table. It fills its own columns of the output, with a bag in each row.
"""
