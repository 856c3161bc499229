"""A contract for `lint-imports`, which pyproject.toml names."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class AcyclicModules(Contract):
    """No module leads back to itself.

    `acyclic_siblings` misses a circle through a package's own `__init__`, which is no sibling.
    """

    def check(self, graph, verbose, **_):
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["circle"]))
