"""SkillService."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import sendable
from blitz.v1 import skill_service_pb2 as pb
from blitz.v1 import types_pb2
from blitz.v1.skill_service_pb2_grpc import SkillServiceServicer
from blitzd.core.caller import Caller
from blitzd.library.cache import BrokenFile
from blitzd.library.catalogue import Library, SkillSet
from blitzd.library.discovery import SkillFolder
from blitzd.library.skills import SKILL_FILE, Skill, as_skill_name, files_of, invocation_parts
from blitzd.library.templates import command_text
from blitzd.rpc.calls import Context


@dataclass(frozen=True)
class SkillService(SkillServiceServicer):
    home: Home
    library: Library

    async def ListSkills(self, request: pb.ListSkillsRequest, context: Context) -> pb.ListSkillsResponse:
        skills = await self._read(request.caller)
        return pb.ListSkillsResponse(
            skills=map(_described, skills.by_name.values()), warnings=skills.warnings
        )

    async def GetSkill(self, request: pb.GetSkillRequest, context: Context) -> pb.GetSkillResponse:
        skill = (await self._read(request.caller)).require(request.name)
        files, more = await asyncio.to_thread(files_of, skill.folder)
        return pb.GetSkillResponse(
            skill=_described(skill), instructions=skill.body, files=files, more_files=more
        )

    async def CheckSkills(self, request: pb.CheckSkillsRequest, context: Context) -> pb.CheckSkillsResponse:
        found = await asyncio.to_thread(list, self._examine(Caller.of(request.caller), request.targets))
        return pb.CheckSkillsResponse(checks=map(_checked, found))

    async def ExpandSkill(self, request: pb.ExpandSkillRequest, context: Context) -> pb.ExpandSkillResponse:
        skill = (await self._read(request.caller)).require(request.name)
        if not skill.for_user:
            raise UsageError(f"{skill.name} has `user-invocable: false`. Ask the agent to use it.")
        parts = await asyncio.to_thread(invocation_parts, skill, request.arguments)
        return pb.ExpandSkillResponse(text=command_text(parts))

    async def _read(self, caller: types_pb2.Caller) -> SkillSet:
        return await asyncio.to_thread(self.library.skills, Caller.of(caller))

    def _examine(self, caller: Caller, targets: Sequence[str]) -> Iterator[Skill | BrokenFile]:
        skills = self.library.skills(caller)
        if not targets:
            yield from _all(skills)
        for target in targets:
            path = Path(os.path.normpath(caller.path(sendable(target))))
            is_path = "/" in target or target.lower() in (".", "..", SKILL_FILE)
            named = [each for each in _all(skills) if not is_path and each.name == as_skill_name(target)]
            if named or not (is_path or os.path.lexists(path)):
                yield from named or [skills.require(target)]
                continue
            folder = path.parent if path.name.lower() == SKILL_FILE else path
            if not (found := _all(self.library.skills(caller, [SkillFolder(folder)]))):
                raise NotFoundError(f"{sendable(target)} holds no SKILL.md. Name a skill's folder.")
            yield from found


def _all(skills: SkillSet) -> list[Skill | BrokenFile]:
    return [*skills.by_name.values(), *skills.skipped]


def _checked(found: Skill | BrokenFile) -> pb.SkillCheck:
    source = sendable(str(found.path))
    if isinstance(found, BrokenFile):
        return pb.SkillCheck(name=found.name, source=source, error=found.error)
    return pb.SkillCheck(name=found.name, source=source, warnings=found.warnings)


def _described(skill: Skill) -> pb.Skill:
    return pb.Skill(
        name=skill.name,
        description=skill.description,
        source=sendable(str(skill.path)),
        directory=sendable(str(skill.folder)),
        model_invocable=skill.for_model,
        user_invocable=skill.for_user,
        argument_hint=skill.argument_hint,
        warnings=skill.warnings,
    )
