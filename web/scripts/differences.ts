export const storeDifferences=(m:Buffer)=>m;
