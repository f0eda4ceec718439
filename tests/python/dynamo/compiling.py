import torch

import fusewire.dynamo


def compiled(function, **options):
    return torch.compile(function, backend="fusewire", fullgraph=True, **options)


def fallbacks():
    return {op for op, _ in fusewire.dynamo.report().fallbacks}


def agrees(function, make_arguments, fused=None, **tolerance):
    """Compares the results, and the arguments afterwards, with eager's."""
    runs = []
    for run in function, fused or compiled(function):
        torch.manual_seed(0)
        arguments = make_arguments()
        runs.append((run(*arguments), arguments))
    torch.testing.assert_close(runs[1], runs[0], equal_nan=True, **tolerance)
    return runs[1]
