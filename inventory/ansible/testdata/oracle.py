"""Answers many questions with ansible-core in one process, since each start of it takes about a second.

Standard input is a JSON list of {dir, sources, limits, variables}. The answer to each is the document of
`ansible-inventory --list`, the hosts of `ansible all --list-hosts --limit` for each limit (null for an error), and
the evaluated variables of the first host.
"""
import json
import os
import sys

from ansible.cli.inventory import InventoryCLI
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.template import Templar
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager


def limited(inventory, limit):
    try:
        inventory.subset(limit)
        return [host.name for host in inventory.list_hosts("all")]
    except AnsibleError:
        return None


def evaluated(cli, names):
    HostVars(cli.inventory, cli.vm, cli.loader)
    variables = cli.vm.get_vars(host=cli.inventory.get_hosts()[0])
    templar = Templar(loader=cli.loader, variables=variables)
    values = {}
    for name in names:
        try:
            values[name] = str(templar.template(variables[name]))
        except Exception as error:
            values[name] = f"Ansible failed: {error}"
    return values


def answer(cli, question):
    os.chdir(question["dir"])
    cli.loader = DataLoader()
    cli.loader.set_basedir(question["dir"])
    cli.inventory = InventoryManager(cli.loader, question["sources"])
    cli.vm = VariableManager(cli.loader, cli.inventory)
    cli.vm.safe_basedir = True
    return {
        "list": json.loads(cli.dump(cli.json_inventory(cli.inventory.groups["all"]))),
        "values": evaluated(cli, question["variables"]) if question["variables"] else None,
        "hosts": [limited(cli.inventory, limit) for limit in question["limits"] or []],
    }


command = InventoryCLI(["ansible-inventory", "--list"])
command.parse()
json.dump([answer(command, question) for question in json.load(sys.stdin)], sys.stdout)
