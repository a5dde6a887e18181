"""The base class of every command."""

from collections import Counter
from typing import override

import click


class StrictCommand(click.Command):
    """Rejects a repeated option that takes one value. Click would keep only the last value."""

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            *_, parameters = self.make_parser(ctx).parse_args(list(args))
            for parameter, count in Counter(parameters).items():
                is_flag = isinstance(parameter, click.Option) and parameter.is_flag
                if count > 1 and not (is_flag or parameter.multiple):
                    example = ", as in a,b" if parameter.metavar == "A,B" else ""
                    ctx.fail(
                        f"{parameter.opts[0]} takes one value, but is passed {count} times. "
                        f"Pass it once{example}."
                    )
        return super().parse_args(ctx, args)
