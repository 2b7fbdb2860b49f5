// What a model reads.

/** Rows from top to bottom, with 3 bytes (RGB) or 4 (RGBA) for each pixel. An `ImageData` is such an object. */
export interface Pixels {
  width: number;
  height: number;
  data: Uint8Array | Uint8ClampedArray;
}

/**
 * A PNG, JPEG or WebP file, as a `Blob`, its bytes or a data URL; or a picture that is decoded already. Node has no
 * decoders, and takes only `Pixels`. A file is turned as its EXIF data says, and what is transparent is laid on white.
 */
export type Picture = Blob | Uint8Array | ArrayBuffer | string | ImageBitmap | Pixels;

export interface ContentPart {
  /** `text`, `image` or `image_url`. */
  type: string;
  text?: string;
  /** A part of the type `image` that has none takes the next of the option `images`. */
  image?: Picture;
  /** A data URL. */
  image_url?: { url: string } | string;
}

/** A turn of a conversation, as OpenAI writes it. Other fields reach the chat template too. */
export interface Message {
  role: string;
  content?: string | readonly ContentPart[] | null;
  /** Of an assistant's turn. */
  reasoning_content?: string;
  tool_calls?: readonly object[];
  /** Of a tool's turn. */
  tool_call_id?: string;
}

/** A string is a user's turn, unless the model has no chat template or `useChatTemplate` is false. */
export type Prompt = string | readonly Message[] | { messages: readonly Message[] } | { tokenIds: ArrayLike<number> };

export interface PromptOptions {
  /** For a model that `sees`. They come before the text of the user's last turn, unless parts of messages place them. */
  images?: readonly Picture[];
  /** `false` makes a string a text to continue. */
  useChatTemplate?: boolean;
  /** Jinja source, in place of the model's own chat template. */
  chatTemplate?: string;
  /** For the chat template, such as `{ reasoning_effort: "low" }`. */
  variables?: Readonly<Record<string, unknown>>;
  /** Functions that the model may call, each `{ type: "function", function: { name, description, parameters } }`. */
  tools?: readonly object[];
  /** `auto` by default. `required` is one call or more, and a name is one call of that tool. */
  toolChoice?: "auto" | "none" | "required" | { name: string };
  /** `false` allows a reply only one call. */
  parallelToolCalls?: boolean;
  /** Whether a reasoning model thinks first. By default that is as its template has it. */
  think?: boolean;
  /** `true` makes a control token that a message spells out, such as `<|im_end|>`, that token. By default it is text. */
  controlTokens?: boolean;
}
