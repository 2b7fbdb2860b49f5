// What the Markdown worker gives the page. A string is always text, and a tag is never taken from the input.

export type Tag =
  | "a"
  | "blockquote"
  | "br"
  | "code"
  | "del"
  | "div"
  | "em"
  | "h3"
  | "h4"
  | "h5"
  | "hr"
  | "li"
  | "ol"
  | "p"
  | "pre"
  | "strong"
  | "table"
  | "td"
  | "th"
  | "tr"
  | "ul";

type Attributes = Partial<Record<"class" | "href" | "title" | "start", string>>;
export type Tree = string | { tag: Tag; attributes: Attributes; children: Tree[] };

/** The blocks of a text that may still grow. */
export interface Parsed {
  blocks: Tree[];
  /** How many of the blocks are final, whatever follows. */
  settled: number;
  /** The source of the others, to be parsed again with what follows. */
  rest: string;
}

/** The most characters that are parsed and drawn at once. A longer block is split, so a frame's work is bounded. */
export const WINDOW = 8192;

export const node = (tag: Tag, children: Tree[] = [], attributes: Attributes = {}): Tree => ({
  tag,
  attributes,
  children,
});

export const plain = (text: string) => node("p", [text], { class: "plain" });

/** For a text that cannot be parsed at a fair cost. */
export const unparsed = (text: string): Parsed => ({ blocks: [plain(text)], settled: 1, rest: "" });
