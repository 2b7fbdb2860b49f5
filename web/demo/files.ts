// Models from the user's own disk: picked, or dropped anywhere on the page.

import { find, part } from "./dom.js";

export function watchFiles(use: (files: File[]) => void, fail: (error: unknown) => void): void {
  for (const id of ["files", "folder"]) {
    const input = find(id, HTMLInputElement);
    part(`pick-${id}`).onclick = () => input.click();
    input.onchange = () => {
      const files = [...(input.files ?? [])];
      input.value = ""; // Or picking the same file again would be no change.
      if (files.length > 0) use(files);
    };
  }

  const highlight = (on: boolean) => document.body.classList.toggle("dropping", on);
  document.addEventListener("dragleave", () => highlight(false));
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    highlight(false);
    droppedFiles(event.dataTransfer).then(use, fail);
  });
}

/** What to call a model that is these files. */
export function nameOf(files: File[]): string {
  const [first] = files;
  return first?.webkitRelativePath.split("/")[0] || (first && files.length === 1 ? first.name : "Your files");
}

async function droppedFiles(transfer: DataTransfer): Promise<File[]> {
  const entry = transfer.items.length === 1 ? transfer.items[0]?.webkitGetAsEntry() : undefined;
  if (!entry?.isDirectory) return [...transfer.files];

  // A model's files are at the top of its folder. The reader gives them in batches, and then an empty one.
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const files: File[] = [];
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return files;
    for (const child of batch.filter((child): child is FileSystemFileEntry => child.isFile)) {
      files.push(await new Promise((resolve, reject) => child.file(resolve, reject)));
    }
  }
}
