"""The built-in parsers, one for each task.

Give a parser to `InputFn` by its name, and its options as the dict `params`. An unknown option is an error.
Where Model Garden has an option, ours has its name. All augmentation is stateless, so a step has the same
pixels on any number of hosts, and after a resume. For a parser of your own, see
docs/guides/write-a-parser.md.
"""
