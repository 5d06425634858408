"""Verification (`task: siamese`): deciding by distance whether two samples have the same identity.

An identity is a class, such as a person. A genuine pair has one identity and an impostor pair has
two. A forgery imitates one identity, and forms an impostor pair with that identity's samples.
"""
