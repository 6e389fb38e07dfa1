"""The invented facts, with a pretend optimizer that writes about them."""

import random
import re
from zlib import crc32

from kppo_async.request import Request
from kppo_async.scoring.replies import first_block

from .baseline_replies import baseline_reply
from .facts import QUESTION, Facts, pad, topic_of


class World(Facts):
    def advise(self, request: Request) -> str:
        """The optimizer's reply, in whichever form the request asks for."""
        whole = f"{request.system}\n{request.user}"
        rng = random.Random(crc32(whole.encode()) << 32 | request.seed)
        if "Tarn Medal" in whole:
            return "<modification>Tarn: bismuth</modification><modification>Essary: Quenby</modification>"
        if "<reference>" in request.user:  # only a reply that was cut off reaches the judge
            return '{"given": "none", "verdict": "wrong"}'
        if "<analysis>" in whole:
            new = re.findall(r"<modification>(The compound .*?)</modification>", whole)
            return f"<prompt>\n{self.rewritten(whole, new)}\n</prompt>"
        if request.user.startswith("<evidence>"):  # a passage to restate, below its heading
            return first_block(request.user, "evidence").rpartition("\n\n")[2]
        failed = [subject for subject, _ in QUESTION.findall(request.user)]
        examination, gap = self.part_tokens
        stretch = rng.lognormvariate(0, 0.2)
        if "<examination>" in whole:
            return "\n".join(
                f"<example>\n<examination>{pad(examination * stretch)}</examination>\n"
                f"<gap>{pad(gap * stretch)}</gap>\n"
                f"<modification>{self.note(subject, rng)}</modification>\n</example>"
                for subject in failed
            )
        if "<notes>" in whole:
            return "\n".join(self._edit(subject, whole, pad(gap * stretch), rng) for subject in failed)
        return baseline_reply(self, request, rng)

    def _edit(self, subject: str, shown: str, gap: str, rng: random.Random) -> str:
        old = re.search(rf"\[(\d+)\] The compound {subject} ", shown)
        where = f'replaces="{old[1]}"' if old else f'topic="{topic_of(subject)}"'
        return f"<gap>{gap}</gap>\n<modification {where}>{self.note(subject, rng)}</modification>"
