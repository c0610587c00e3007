"""PermissionService."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from blitz.errors import ConflictError, NotFoundError, UsageError
from blitz.paths import Home
from blitz.v1 import permission_service_pb2 as pb
from blitz.v1 import types_pb2
from blitz.v1.permission_service_pb2_grpc import PermissionServiceServicer
from blitz.words import Access, Decider, Layer, Mode, Verdict
from blitzd.core.caller import Caller
from blitzd.core.effects import Execute
from blitzd.core.errors import parse_enum
from blitzd.library.catalogue import Library
from blitzd.library.workers.worker import worker_grants
from blitzd.mcp.definitions import server_grants
from blitzd.policy.run_policy import load_policy, parse_rule
from blitzd.process.git import Git
from blitzd.rpc.calls import Context
from blitzd.rpc.settings import settings_of
from blitzd.runs.config import rule_warnings
from blitzd.runs.install_consent import InstallConsent
from blitzd.settings.editing import add_rules, remove_rule
from blitzd.settings.layers import settings_file, settings_files
from blitzd.settings.trust import TrustFile, digest_of, install_grant
from blitzd.tools.shell import RunShellCommand
from blitzd.worktrees.dependencies.projects import manifests_of


@dataclass(frozen=True)
class PermissionService(PermissionServiceServicer):
    home: Home
    library: Library
    consent: InstallConsent

    async def ListRules(self, request: pb.ListRulesRequest, context: Context) -> pb.ListRulesResponse:
        layered = await settings_of(request.caller, self.home)
        rules = [pb.Rule(verdict=rule.verdict, rule=str(rule), source=rule.source) for rule in layered.rules]
        return pb.ListRulesResponse(rules=rules, warnings=[*layered.warnings, *rule_warnings(layered.rules)])

    async def AddRule(self, request: pb.AddRuleRequest, context: Context) -> pb.AddRuleResponse:
        path = settings_file(self.home, Caller.of(request.caller).workspace, request.layer or Layer.WORKSPACE)
        rule = parse_rule(request.rule, parse_enum(Verdict, request.verdict), str(path))
        await asyncio.to_thread(add_rules, path, rule.verdict, [str(rule)])
        warnings = [*(await settings_of(request.caller, self.home)).warnings, *rule_warnings([rule])]
        added = pb.Rule(verdict=rule.verdict, rule=str(rule), source=rule.source)
        return pb.AddRuleResponse(rule=added, warnings=warnings)

    async def DeleteRule(self, request: pb.DeleteRuleRequest, context: Context) -> pb.DeleteRuleResponse:
        workspace = Caller.of(request.caller).workspace
        rule = str(parse_rule(request.rule, Verdict.ALLOW, ""))
        layers = [request.layer] if request.layer else list(settings_files(self.home, workspace))
        removed = [
            pb.Rule(verdict=verdict, rule=rule, source=str(path))
            for path in (settings_file(self.home, workspace, layer) for layer in layers)
            for verdict in ([parse_enum(Verdict, request.verdict)] if request.verdict else Verdict)
            if await asyncio.to_thread(remove_rule, path, verdict, rule)
        ]
        if not removed:
            raise NotFoundError(f"no such rule is set: {rule}. See `blitz permissions list`.")
        return pb.DeleteRuleResponse(rules=removed)

    async def ExplainCommand(
        self, request: pb.ExplainCommandRequest, context: Context
    ) -> pb.ExplainCommandResponse:
        layered = await settings_of(request.caller, self.home)
        mode = parse_enum(
            Mode, request.choices.permission_mode or layered.settings.blitz.permission_mode or Mode.DEFAULT
        )
        policy = await load_policy(Caller.of(request.caller), layered, request.choices, self.home)
        execute = Execute(request.command, parse_enum(Access, request.access or Access.SANDBOX))
        judgement = await asyncio.to_thread(policy.gate.judge, RunShellCommand.name, [execute], mode)
        telling = [d for claim, d in judgement.parts if not claim.incidental or d.by != Decider.MODE]
        return pb.ExplainCommandResponse(
            decision=judgement.decision, parts=telling, permission_mode=mode, sandbox=policy.state
        )

    async def GetTrust(self, request: pb.GetTrustRequest, context: Context) -> pb.GetTrustResponse:
        return pb.GetTrustResponse(trust=await self._trust(request.caller))

    async def GrantTrust(self, request: pb.GrantTrustRequest, context: Context) -> pb.GrantTrustResponse:
        trust = await self._trust(request.caller)
        if trust.digest != request.digest:
            raise ConflictError("the project has changed since you saw it. Run `blitz trust` again.")
        workspace = Caller.of(request.caller).workspace
        await asyncio.to_thread(TrustFile(self.home, workspace).replace, trust.grants)
        self.consent.project_trusted(workspace)
        return pb.GrantTrustResponse(trust=await self._trust(request.caller))

    async def RevokeTrust(self, request: pb.RevokeTrustRequest, context: Context) -> pb.RevokeTrustResponse:
        await asyncio.to_thread(TrustFile(self.home, Caller.of(request.caller).workspace).replace, [])
        return pb.RevokeTrustResponse(trust=await self._trust(request.caller))

    async def _trust(self, sent: types_pb2.Caller) -> pb.Trust:
        layered = await settings_of(sent, self.home)
        caller = Caller.of(sent)
        grants = [*layered.grants, *await asyncio.to_thread(self._file_grants, caller)]
        grants += await self._install_grants(caller)
        return pb.Trust(
            workspace=str(caller.workspace),
            grants=grants,
            trusted=bool(grants) and all(grant.trusted for grant in grants),
            digest=digest_of(grants),
            warnings=layered.problems,
        )

    def _file_grants(self, caller: Caller) -> list[pb.Grant]:
        home = self.home
        return [*self.library.read(caller).grants, *server_grants(home, caller), *worker_grants(home, caller)]

    async def _install_grants(self, caller: Caller) -> list[pb.Grant]:
        with suppress(UsageError):
            git = await Git.open(caller.workspace, caller.env)
            if await manifests_of(git) or (caller.workspace / ".pre-commit-config.yaml").exists():
                grant = install_grant(caller.workspace)
                grant.trusted = TrustFile(self.home, caller.workspace).allows_installs
                return [grant]
        return []
