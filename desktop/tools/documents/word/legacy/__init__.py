"""Word 97-2003 documents (.doc), as specified in [MS-DOC].

office-oxide is not used, because it drops symbols, hidden text and tracked deletions, and numbers bullet lists.
"""
