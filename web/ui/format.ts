// Numbers as people read them.

const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** Three digits and a unit, where each unit is a thousand of the one before. */
function scaled(value: number, units: string[]): string {
  let step = 0;
  while (value >= 999.5 * 1000 ** step && step < units.length - 1) step++;
  return rough.format(value / 1000 ** step) + units[step];
}

export const count = (value: number) => value.toLocaleString("en");
export const plural = (value: number, noun: string) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const bytes = (value: number) => scaled(Math.round(value), [" B", " kB", " MB", " GB", " TB"]);
export const parameters = (value: number) => `${scaled(value, ["", "K", "M", "B"])} parameters`;
export const speed = (tokensPerSecond: number) => `${rough.format(tokensPerSecond)} tokens/s`;
export const latency = (ms: number) => scaled(Math.round(ms), [" ms", " s"]);
export const wait = (seconds: number) => (seconds < 90 ? `${Math.ceil(seconds)} s` : `${Math.round(seconds / 60)} min`);

/** Joins the facts that there are into one line. */
export const facts = (...all: (string | false | undefined)[]) => all.filter(Boolean).join(" · ");
