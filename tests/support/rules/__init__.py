"""The stated rules of the built-in worlds, in plain Python. They share no code with batchq.

Each function takes the fields of the world that it describes, with the same defaults, and returns `Rules`.
"""
